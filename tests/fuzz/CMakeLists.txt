# Each NAME_fuzz.c is a program fuzz_NAME: a fuzzer in the preset `fuzz`, and otherwise a test that
# replays corpus/NAME.txt.
busker_generate(schemas c ${CMAKE_CURRENT_SOURCE_DIR}/driver ${generated}/fuzz)
add_library(fuzz_driver STATIC driver/fuzz.c driver/broker.c ${schemas})
target_include_directories(fuzz_driver PUBLIC ${generated}/fuzz)
target_link_libraries(fuzz_driver PUBLIC busker_program test_support)
if(BUSKER_SANITIZE MATCHES fuzzer)
  add_library(fuzz_main OBJECT driver/libfuzzer.c)
  target_compile_options(fuzz_main PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_options(fuzz_main PUBLIC -fsanitize=fuzzer)
else()
  add_library(fuzz_main OBJECT driver/replay.c)
endif()
target_link_libraries(fuzz_main PUBLIC fuzz_driver)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzz.c)
foreach(source IN LISTS sources)
  string(REPLACE _fuzz.c "" name ${source})
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_main)
  busker_test(fuzz/${name} fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name}.txt)
endforeach()

get_target_property(gateway busker-gateway SOURCES)
list(FILTER gateway EXCLUDE REGEX "/main\\.c$")
target_sources(fuzz_majordomo PRIVATE ${gateway})
target_include_directories(fuzz_majordomo PRIVATE ${PROJECT_SOURCE_DIR}/brokers)

target_sources(fuzz_endpoints PRIVATE ${PROJECT_SOURCE_DIR}/brokers/gateway/endpoint.c)
target_include_directories(fuzz_endpoints PRIVATE ${PROJECT_SOURCE_DIR}/brokers)
target_link_libraries(fuzz_endpoints PRIVATE
  libbusker-effects_private PkgConfig::BUSKER_EFFECTS libbusker-service_private fuzz_driver)
target_link_options(fuzz_endpoints PRIVATE LINKER:--wrap=getaddrinfo)

target_sources(fuzz_files PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/input.c)
target_link_libraries(fuzz_files PRIVATE libbusker-service_private fuzz_driver)

target_link_libraries(fuzz_http PRIVATE libbusker-service_private fuzz_driver)
