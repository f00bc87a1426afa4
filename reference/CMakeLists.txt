parity_library(reference
  SOURCES model.cpp optimizer.cpp product.cpp routing.cpp row.cpp training.cpp
  USES scenarios
  LINKS Eigen3::Eigen)

# Each of its multiply-adds is to be fused. With options of its own, it also stays out of the batch.
set_property(SOURCE product.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=fast -Wno-ignored-attributes)

# With UBSan too, this one file's Eigen expressions take minutes to compile.
if(PARITY_SANITIZE)
  set_property(SOURCE model.cpp PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined)
endif()
