parity_library(harness
  SOURCES backends.cpp bench.cpp case_runner.cpp commands.cpp doctor.cpp engine.cpp gaps.cpp
          judge.cpp matrix.cpp memory.cpp merge.cpp mutate.cpp oracle.cpp plan.cpp provenance.cpp
          recorded_rank.cpp recorded_runs.cpp recording.cpp result_folder.cpp selection.cpp
          shipped_suites.cpp standard.cpp starter.cpp trainer_command.cpp
          bisect/commit_tester.cpp bisect/git.cpp bisect/history.cpp bisect/shrink.cpp
          bisect/simplifications.cpp
          faults/fault.cpp faults/fault_plan.cpp faults/known_bugs.cpp faults/mutants.cpp
          faults/site_saboteur.cpp
          processes/crew.cpp processes/joined_job.cpp processes/launcher.cpp processes/lifeline.cpp
          processes/messages.cpp processes/own_processes.cpp processes/supervisor.cpp
          processes/unsupervised.cpp processes/worker.cpp
  USES compare parallel reference reports
  LINKS nlohmann_json::nlohmann_json parity_build_facts RapidJSON ${CMAKE_DL_LIBS})

set_property(SOURCE backends.cpp PROPERTY COMPILE_DEFINITIONS
  PARITY_HAS_CUDA=${PARITY_HAS_CUDA} PARITY_HAS_NCCL=${PARITY_HAS_NCCL}
  PARITY_HAS_MPI=${PARITY_HAS_MPI} PARITY_HAS_GLOO=${PARITY_HAS_GLOO}
  PARITY_MPIEXEC="${MPIEXEC_EXECUTABLE}")

add_library(parity_main OBJECT main.cpp processor_check.c)
target_link_libraries(parity_main PUBLIC parity_harness PRIVATE CLI11::CLI11)
target_compile_options(parity_main PRIVATE -O0)

add_executable(parity)
target_link_libraries(parity PRIVATE parity_main parity_nvidia)
set_target_properties(parity PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
