# src/program, which the programs link, and libbusker-service, which has a hidden copy of it.
busker_check_modules(BUSKER_PROGRAM REQUIRED IMPORTED_TARGET ${program_modules})
file(GLOB sources CONFIGURE_DEPENDS src/program/*.c)
add_library(busker_program STATIC ${sources})
target_compile_options(busker_program PRIVATE -fvisibility=hidden -fPIC)
target_include_directories(busker_program PUBLIC include src)
target_link_libraries(busker_program PUBLIC PkgConfig::BUSKER_PROGRAM unistring)

set(console ${PROJECT_SOURCE_DIR}/src/service/console)
file(GLOB_RECURSE web_files CONFIGURE_DEPENDS ${console}/web/*)
add_custom_command(OUTPUT console_files.c DEPENDS ${web_files} cmake/Embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -D FOLDER=${console}/web -D HEADER=${console}/files.h
          -D OUTPUT=console_files.c -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/service/*.c)
busker_extension(busker-service SOURCES ${sources} ${service_wire} console_files.c COPY busker_program
                 LINK PkgConfig::BUSKER_SERVICE PkgConfig::BUSKER_CORE unistring Threads::Threads m)
foreach(form "" _shared _private)
  target_link_libraries(libbusker-service${form}
                        PUBLIC libbusker-sqlite${form} libbusker-postgres${form})
endforeach()
