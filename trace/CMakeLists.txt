parity_library(trace
  SOURCES call.cpp format.cpp hdf5_file.cpp matcher.cpp reader.cpp writer.cpp
  USES core
  LINKS HDF5::HDF5)
