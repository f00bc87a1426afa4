parity_library(reference
  SOURCES llama.cpp optimizer.cpp training.cpp
  USES scenarios
  LINKS Eigen3::Eigen)
