parity_library(reference
  SOURCES model.cpp optimizer.cpp row.cpp training.cpp
  USES scenarios
  LINKS Eigen3::Eigen)
