# Builds the release's examples, with its own rules for them, as a project outside Busker would.
#   RELEASE       the release's source
#   HEADERS       the include folder to compile with
#   LINKED        the folder of the shared libraries to link with
#   LOADED        the folder of those to run with
cmake_minimum_required(VERSION 3.25)
project(ReleasedExamples LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_SKIP_BUILD_RPATH ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-O1 -Wall -Wextra -Wpedantic -Werror)
add_link_options(LINKER:-rpath,${LOADED} LINKER:-z,now)

add_library(libbusker-effects INTERFACE)
target_link_libraries(libbusker-effects INTERFACE ${LINKED}/libbusker-effects.so)
add_library(busker_public INTERFACE)
target_include_directories(busker_public INTERFACE ${HEADERS})
target_link_libraries(busker_public INTERFACE ${LINKED}/libbusker-sqlite.so
                      ${LINKED}/libbusker-postgres.so ${LINKED}/libbusker.so protobuf-c pthread m)

include(${RELEASE}/cmake/Protobuf.cmake)
add_subdirectory(${RELEASE}/examples examples)

foreach(name doubler node teller)
  add_executable(${name} ${RELEASE}/tests/programs/${name}.c)
  target_link_libraries(${name} PRIVATE busker_public)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests/programs)
endforeach()
