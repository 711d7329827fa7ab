set(BUSKER_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with pytest, pyzmq and protobuf")
busker_check_modules(BUSKER_CMOCKA REQUIRED IMPORTED_TARGET cmocka>=1.1.5)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(environment
    BUSKER_BUILD=${PROJECT_BINARY_DIR}
    BUSKER_SANITIZE=${BUSKER_SANITIZE}
    BUSKER_LIBRARY=${PROJECT_BINARY_DIR}/lib/libbusker.so
    PYTHONPATH=${here}/support:${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/bindings/python
    PYTHONDONTWRITEBYTECODE=1
    UBSAN_OPTIONS=print_stacktrace=1
    TSAN_OPTIONS=halt_on_error=1:second_deadlock_stack=1:atexit_sleep_ms=0:suppressions=${here}/tsan.supp)

function(busker_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 900)
endfunction()

# Builds tests/PATH.c as BUILD/tests/PATH, and names its target in `target`.
function(busker_test_program source)
  string(REGEX REPLACE "\\.c$" "" path ${source})
  string(REGEX REPLACE "^unit/" "" target ${path})
  string(REPLACE / _ target ${target})
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder})
  set(target ${target} PARENT_SCOPE)
endfunction()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
busker_generate(schemas c ${here}/support ${generated}/support)
file(GLOB sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${sources} ${schemas})
target_include_directories(test_support PUBLIC ${here} ${generated} ${generated}/support)
target_link_libraries(test_support PUBLIC
  libbusker-sqlite_private PkgConfig::BUSKER_SQLITE
  libbusker-postgres_private PkgConfig::BUSKER_POSTGRES
  libbusker_private PkgConfig::BUSKER_CORE PkgConfig::BUSKER_CMOCKA Threads::Threads m)
target_link_options(test_support PUBLIC LINKER:--as-needed)
set_source_files_properties(support/postgres_server.c PROPERTIES COMPILE_DEFINITIONS
                            POSTGRES_SERVER_SCRIPT="${PROJECT_SOURCE_DIR}/tools/postgres-server")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${here} unit/*_test.c)
foreach(source IN LISTS sources)
  if(source MATCHES "^unit/program/")
    busker_test_program(${source} busker_program test_support)
  else()
    busker_test_program(${source} test_support)
  endif()
  string(REGEX REPLACE "_test\\.c$" "" name ${source})
  busker_test(${name} ${target})
endforeach()
target_sources(effects_smtp_dialogue_test PRIVATE ${PROJECT_SOURCE_DIR}/src/effects/smtp_dialogue.c)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${here} programs/*.c)
foreach(source IN LISTS sources)
  busker_test_program(${source} libbusker-service libbusker-effects busker_public)
endforeach()

add_subdirectory(fuzz)

file(GLOB sources CONFIGURE_DEPENDS bench/busker/*.c)
add_executable(busker_peer ${sources})
target_link_libraries(busker_peer PRIVATE busker_public)
set_target_properties(busker_peer PROPERTIES RUNTIME_OUTPUT_DIRECTORY bench)

busker_generate(modules python ${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/python)
add_custom_target(python_schemas ALL DEPENDS ${modules})

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${here} */test_*.py)
list(FILTER scripts EXCLUDE REGEX "^upgrade/") # ./dev upgrade-test runs these.
if(BUSKER_SANITIZE) # These test the build itself, and give a sanitizer nothing new to see.
  list(REMOVE_ITEM scripts system/test_install.py system/test_dev.py compile_fail/test_headers.py)
  list(FILTER scripts EXCLUDE REGEX "test_console_browser") # test_console.py has its requests.
  list(FILTER scripts EXCLUDE REGEX "^python/") # Python cannot load a sanitized library.
endif()
# These run as part of system/console_browser, so that Chromium starts only once.
file(GLOB more_in_browser ${here}/system/test_console_browser_*.py)
list(FILTER scripts EXCLUDE REGEX "test_console_browser_")
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "test_(.*)\\.py$" "\\1" name ${script})
  set(files ${here}/${script})
  if(name STREQUAL "system/console_browser")
    list(APPEND files ${more_in_browser})
  endif()
  busker_test(${name} ${BUSKER_PYTHON} -m pytest -q -ra -p no:cacheprovider ${files})
endforeach()

# The longest start first, so that none is left running alone at the end.
foreach(name system/install fault/cluster_faults bench/workloads system/cluster system/cli_faults
             system/console_browser)
  if(TEST ${name})
    set_tests_properties(${name} PROPERTIES COST 100)
  endif()
endforeach()
