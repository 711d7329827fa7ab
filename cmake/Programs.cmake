# What every program in this tree links, statically: it sees only the public headers.
add_library(busker_public INTERFACE)
target_link_libraries(busker_public INTERFACE libbusker-sqlite libbusker-postgres libbusker
                      PkgConfig::BUSKER_CORE Threads::Threads m)
target_link_options(busker_public INTERFACE LINKER:--as-needed)
# musl takes from this the stack size of the threads that other libraries start.
target_link_options(busker_public INTERFACE LINKER:-z,stack-size=0x200000)

add_custom_target(busker_programs)

# The other arguments are what it links besides.
function(busker_program name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} busker_public)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(busker_programs ${name})
  install(TARGETS ${name})
endfunction()

busker_program(busker src/cli busker_program busker_base)
busker_program(buskerd brokers/buskerd libbusker-service)
busker_program(busker-gateway brokers/gateway busker_program busker_base)
