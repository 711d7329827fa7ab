# What is installed beside the programs, for those who run them.
set(system_files ${PROJECT_SOURCE_DIR}/brokers/buskerd/system)
install(FILES ${system_files}/buskerd.ini DESTINATION ${CMAKE_INSTALL_DATADIR}/busker)
install(FILES ${system_files}/buskerd.service DESTINATION lib/systemd/system)
install(FILES ${system_files}/sysusers.conf DESTINATION lib/sysusers.d RENAME busker.conf)

# Manual pages and completions are made from each program's --help, which takes running it.
find_program(BUSKER_MANUALS_PYTHON python3)
if(NOT BUSKER_MANUALS_PYTHON OR CMAKE_CROSSCOMPILING)
  message(STATUS "No manual pages or completions: they need python3 and a native build")
  return()
endif()

set(share ${PROJECT_BINARY_DIR}/share)
file(GLOB generator CONFIGURE_DEPENDS tools/manuals/*.py)
add_custom_command(OUTPUT ${share}/man/man1/busker.1
  COMMAND ${BUSKER_MANUALS_PYTHON} -B ${PROJECT_SOURCE_DIR}/tools/manuals/generate.py ${share}
          ${PROJECT_VERSION} $<TARGET_FILE:busker> $<TARGET_FILE:buskerd>
          $<TARGET_FILE:busker-gateway>
  DEPENDS ${generator} busker buskerd busker-gateway
  COMMENT "Writing manual pages and completions" VERBATIM)
add_custom_target(manuals ALL DEPENDS ${share}/man/man1/busker.1)
add_dependencies(busker_programs manuals) # or `cmake --install` fails after ./dev build
install(DIRECTORY ${share}/man/ TYPE MAN)
install(DIRECTORY ${share}/bash-completion ${share}/zsh TYPE DATA)
