parity_library(harness
  SOURCES bisect/commit_tester.cpp bisect/git.cpp bisect/history.cpp bisect/shrink.cpp
          bisect/simplifications.cpp
          candidates/engine.cpp candidates/observed_mesh.cpp candidates/recorded_run.cpp
          candidates/trace_vetting.cpp
          candidates/trainer_command.cpp candidates/trainer_mark.cpp candidates/trainer_process.cpp
          expected/coverage_notes.cpp expected/oracle.cpp expected/pooled_noise.cpp
          expected/reference.cpp expected/restart.cpp
          faults/fault.cpp faults/known_bugs.cpp faults/planted_faults.cpp faults/site_injector.cpp
          mutate/mutants.cpp mutate/mutate.cpp
          plan/plan.cpp plan/symmetry.cpp
          processes/joined_job.cpp processes/launcher.cpp processes/messages.cpp
          processes/own_processes.cpp processes/supervisor.cpp processes/supervisor_link.cpp
          processes/unsupervised.cpp processes/worker.cpp processes/worker_links.cpp
          ranks/backends.cpp ranks/traced_rank.cpp
          replay/case_runs.cpp replay/fork_servers.cpp replay/hooked_run.cpp
          replay/hooked_trace.cpp replay/one_rank_command.cpp replay/replay_case.cpp
          results/merge.cpp results/provenance.cpp results/result_folder.cpp
          run/bitwise_baseline.cpp run/case_runner.cpp run/check.cpp run/compare.cpp run/matrix.cpp
          run/memory.cpp run/scenario_runner.cpp run/second_look.cpp run/selection.cpp
          run/shipped_suites.cpp
  USES compare parallel reference reports
  LINKS nlohmann_json::nlohmann_json parity_build_facts ${CMAKE_DL_LIBS})

set_property(SOURCE ranks/backends.cpp PROPERTY COMPILE_DEFINITIONS
  PARITY_HAS_CUDA=${PARITY_HAS_CUDA} PARITY_HAS_NCCL=${PARITY_HAS_NCCL}
  PARITY_HAS_MPI=${PARITY_HAS_MPI} PARITY_HAS_GLOO=${PARITY_HAS_GLOO}
  PARITY_MPIEXEC="${MPIEXEC_EXECUTABLE}")

add_library(parity_main OBJECT
            cli/bisect.cpp cli/calls.cpp cli/check.cpp cli/compare.cpp cli/doctor.cpp cli/init.cpp
            cli/installation.cpp cli/main.cpp cli/mutate.cpp cli/options.cpp cli/out_folder.cpp
            cli/plan.cpp cli/processor_check.c cli/report.cpp cli/run.cpp cli/scratch.cpp
            cli/record.cpp cli/seed.cpp cli/show.cpp cli/verify.cpp)
target_link_libraries(parity_main PUBLIC parity_harness
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json parity_build_facts
                              ${CMAKE_DL_LIBS})
target_compile_options(parity_main PRIVATE -O0)
# Nearly all its time goes into CLI11, so that is compiled once.
set_target_properties(parity_main PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_executable(parity)
target_link_libraries(parity PRIVATE parity_main parity_nvidia)
set_target_properties(parity PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
