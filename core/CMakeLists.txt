parity_library(core
  SOURCES box.cpp dtype.cpp error.cpp fiber.cpp files.cpp hash.cpp host_tensor.cpp machine.cpp
          random.cpp safetensors.cpp scheduler.cpp shape.cpp text.cpp thread_pool.cpp
  LINKS Boost::context nlohmann_json::nlohmann_json Random123 Threads::Threads xxHash)
