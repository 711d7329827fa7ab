cmake_minimum_required(VERSION 3.25)

file(STRINGS include/busker/common.h version REGEX "^#define BSK_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(Busker VERSION ${version} LANGUAGES C
        DESCRIPTION "Actors, a message bus and event-sourced state for C")

option(BUSKER_PROGRAMS "Build buskerd and busker" ${PROJECT_IS_TOP_LEVEL})
option(BUSKER_TESTS "Build the tests, examples and benchmarks" ${BUSKER_PROGRAMS})
option(BUSKER_LTO "Inline across the library's files (gcc only)" ON)
set(BUSKER_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic)
if(BUSKER_SANITIZE)
  add_compile_options(-fsanitize=${BUSKER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${BUSKER_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Protobuf.cmake)
include(cmake/Libraries.cmake)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()
if(BUSKER_PROGRAMS OR BUSKER_TESTS)
  include(cmake/Programs.cmake)
  include(cmake/Manuals.cmake)
endif()
if(BUSKER_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
