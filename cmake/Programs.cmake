busker_check_modules(BUSKER_PROGRAM REQUIRED IMPORTED_TARGET libczmq jansson nettle)

# What every program in this tree links, statically: it sees only the public headers.
add_library(busker_public INTERFACE)
target_link_libraries(busker_public INTERFACE libbusker-sqlite libbusker-postgres libbusker
                      PkgConfig::BUSKER_CORE Threads::Threads m)
target_link_options(busker_public INTERFACE LINKER:--as-needed)

file(GLOB sources CONFIGURE_DEPENDS src/program/*.c)
add_library(busker_program STATIC ${sources})
target_include_directories(busker_program PUBLIC include src)
target_link_libraries(busker_program PUBLIC PkgConfig::BUSKER_PROGRAM unistring)

add_custom_target(busker_programs)

function(busker_program name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE busker_program busker_base busker_public)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(busker_programs ${name})
  install(TARGETS ${name})
endfunction()

busker_program(busker src/cli)
busker_program(buskerd brokers/buskerd)
busker_check_modules(BUSKERD REQUIRED IMPORTED_TARGET libmicrohttpd)
target_link_libraries(buskerd PRIVATE PkgConfig::BUSKERD)
busker_program(busker-gateway brokers/gateway)

set(console ${PROJECT_SOURCE_DIR}/brokers/buskerd/console)
file(GLOB_RECURSE web_files CONFIGURE_DEPENDS ${console}/web/*)
add_custom_command(OUTPUT console_files.c DEPENDS ${web_files} cmake/Embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -D FOLDER=${console}/web -D HEADER=${console}/files.h
          -D OUTPUT=console_files.c -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
target_sources(buskerd PRIVATE console_files.c)
