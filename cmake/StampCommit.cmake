# Usage: cmake -DCHECKOUT=FOLDER -DSOURCE=FILE -P StampCommit.cmake
# Writes FILE from FILE.in with the checkout's commit, and leaves it alone if that is unchanged.
cmake_minimum_required(VERSION 3.25)

set(COMMIT "")
# Sources that were unpacked inside another repository must not take its commit.
if(EXISTS ${CHECKOUT}/.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=40 --exclude=*
                  WORKING_DIRECTORY ${CHECKOUT}
                  OUTPUT_VARIABLE COMMIT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
configure_file(${SOURCE}.in ${SOURCE} @ONLY)
