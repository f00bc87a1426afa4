parity_library(trace
  SOURCES call.cpp deadlock.cpp format.cpp hdf5_file.cpp matcher.cpp reader.cpp writer.cpp
  USES core
  LINKS HDF5::HDF5)

# A library of their own, so that their tests and fuzzers build without HDF5.
parity_library(logs
  SOURCES logs/collector.cpp logs/console.cpp logs/events.cpp logs/json.cpp logs/log.cpp
          logs/names.cpp logs/number.cpp logs/record.cpp logs/series.cpp logs/table.cpp
          logs/text_source.cpp
  USES core
  LINKS Boost::boost RapidJSON)
target_link_libraries(parity_trace PUBLIC parity_logs)
