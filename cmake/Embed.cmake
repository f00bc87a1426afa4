# embed_text(<target> <function> <files>...) compiles `std::string_view parity::<function>()` into
# the target. It returns the files' contents, one after another.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(embed_text target function)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
    add_custom_command(OUTPUT ${source}
      COMMAND ${CMAKE_COMMAND} -DFUNCTION=${function} -DOUTPUT=${source} "-DFILES=${ARGN}"
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      VERBATIM)
    target_sources(${target} PRIVATE ${source})
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endfunction()
  return()
endif()

# The build runs the rest as a script. Unlike a string literal, a list of bytes can be any length.
foreach(file IN LISTS FILES)
  file(READ ${file} hex HEX)
  string(REGEX REPLACE ".." "0x\\0," listed "${hex}")
  string(APPEND bytes "${listed}\n")
endforeach()
file(WRITE ${OUTPUT} "#include <string_view>
namespace parity {
std::string_view ${FUNCTION}() {
  static const unsigned char bytes[] = {${bytes}};
  return {reinterpret_cast<const char*>(bytes), sizeof bytes};
}
}
")
