parity_library(parallel
  SOURCES executor.cpp local_ranks.cpp parameters.cpp rank.cpp recording.cpp stage.cpp sum.cpp
          trainer.cpp
          comm/communicator.cpp comm/local.cpp
          model/llama.cpp model/mlp.cpp model/modules.cpp model/self_attention.cpp
          model/vocabulary.cpp
          schedule/action.cpp schedule/generators.cpp schedule/passes.cpp
  USES kernels scenarios trace)
