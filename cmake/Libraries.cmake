# Each library is compiled once and linked into one object file, inlining across its sources. The
# static and the shared form are made from that file, with all but the BSK_API names made local.

# Defines lib<name> (static), lib<name>_shared, and lib<name>_private, which is the same code with
# its private names left visible to unit tests. LINK names what all three need. With BASE, the
# library gets a hidden copy of the parts of busker_base that it calls, and of any static
# libraries in COPY.
function(busker_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg BASE "" "SOURCES;LINK;COPY")
  set(lib lib${name})
  set(whole ${PROJECT_BINARY_DIR}/objects/${name}-private.o)
  set(sealed ${PROJECT_BINARY_DIR}/objects/${name}.o)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/objects)

  set(code_flags -fPIC -fno-semantic-interposition)
  set(link_flags)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # It moves a PID from two registers to a vector through the stack, which stalls every send.
    list(APPEND code_flags -fno-tree-slp-vectorize)
  endif()
  if(BUSKER_LTO AND CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT BUSKER_SANITIZE)
    list(APPEND code_flags -flto)
    set(link_flags -flto=auto -flinker-output=nolto-rel)
  endif()

  add_library(${lib}_objects OBJECT ${arg_SOURCES})
  target_compile_options(${lib}_objects PRIVATE -fvisibility=hidden ${code_flags})
  target_include_directories(${lib}_objects PRIVATE include ${private_includes})
  target_link_libraries(${lib}_objects PRIVATE ${arg_LINK})

  set(seal COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${whole} ${sealed})
  set(base)
  if(arg_BASE) # The private form finds them in libbusker_private.
    set(base ${arg_COPY} busker_base)
    list(TRANSFORM base REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
    set(seal
      COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${sealed} ${whole} ${archives}
      COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${sealed})
  endif()
  add_custom_command(OUTPUT ${whole} ${sealed}
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib ${code_flags} ${link_flags} -o ${whole}
            $<TARGET_OBJECTS:${lib}_objects>
    # LTO makes some static functions global, under names such as settle.lto_priv.0.
    COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-symbol=*.* ${whole}
    ${seal}
    DEPENDS ${lib}_objects $<TARGET_OBJECTS:${lib}_objects> ${base}
    COMMENT "Linking the objects of ${lib}" COMMAND_EXPAND_LISTS VERBATIM)
  # One target owns the command, or parallel make would run it once for each user.
  add_custom_target(${lib}_linked DEPENDS ${whole} ${sealed})

  add_library(${lib} STATIC ${sealed})
  add_library(${lib}_shared SHARED ${sealed})
  add_library(${lib}_private STATIC EXCLUDE_FROM_ALL ${whole})
  foreach(target ${lib} ${lib}_shared ${lib}_private)
    add_dependencies(${target} ${lib}_linked)
    target_link_libraries(${target} PRIVATE ${arg_LINK})
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C OUTPUT_NAME ${name})
  endforeach()
  target_include_directories(${lib}_private PUBLIC ${private_includes})
  set_target_properties(${lib}_private PROPERTIES OUTPUT_NAME ${name}-private)
  set_target_properties(${lib} ${lib}_shared PROPERTIES
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set_target_properties(${lib}_shared PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  target_link_options(${lib}_shared PRIVATE LINKER:--no-undefined)

  set_target_properties(${lib} PROPERTIES EXPORT_NAME ${name}_static)
  set_target_properties(${lib}_shared PROPERTIES EXPORT_NAME ${name})
  add_library(Busker::${name}_static ALIAS ${lib})
  add_library(Busker::${name} ALIAS ${lib}_shared)
  add_dependencies(busker_libraries ${lib} ${lib}_shared)
  set_property(DIRECTORY APPEND PROPERTY busker_libraries ${name})
endfunction()

# As busker_library, for a library that builds on libbusker.
function(busker_extension name)
  busker_library(${name} BASE ${ARGN})
  add_dependencies(lib${name}_objects libbusker_objects)
  set_target_properties(lib${name}_shared PROPERTIES INSTALL_RPATH $ORIGIN)
  foreach(form "" _shared _private)
    target_link_libraries(lib${name}${form} PUBLIC libbusker${form})
  endforeach()
endfunction()

add_custom_target(busker_libraries)
set(private_includes ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/generated)
# The least versions are also listed in docs/operating/installing.md.
set(core_modules libzmq>=4.3.4 libprotobuf-c>=1.3.3 libxxhash>=0.8.0)
set(sqlite_modules sqlite3>=3.34 libxxhash)
set(postgres_modules libpq>=14 libxxhash)
set(effects_modules libcurl>=7.74 libprotobuf-c libxxhash)
set(program_modules libczmq>=4.2.1 jansson>=2.13 nettle>=3.7)
set(service_modules ${program_modules} libmicrohttpd>=0.9.72)

busker_check_modules(BUSKER_CORE REQUIRED IMPORTED_TARGET ${core_modules})
busker_check_unistring(0.9.10)
busker_generate(wire c ${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/generated)
set(effects_wire ${PROJECT_BINARY_DIR}/generated/busker/v1/effects.pb-c.c)
set(service_wire ${PROJECT_BINARY_DIR}/generated/busker/v1/api.pb-c.c)
list(REMOVE_ITEM wire ${effects_wire} ${service_wire})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     src/base/*.c src/actor/*.c src/net/*.c src/rpc/*.c src/cluster/*.c src/bus/*.c src/app/*.c
     src/space/*.c)
file(GLOB store_sources CONFIGURE_DEPENDS src/store/*.c)
busker_library(busker SOURCES ${sources} ${store_sources} ${wire}
               LINK PkgConfig::BUSKER_CORE unistring Threads::Threads)

# src/base for the engines and the programs, which cannot see libbusker's hidden copy. It leaves out
# what must exist once in a process: the thread's error text, and public functions.
file(GLOB sources CONFIGURE_DEPENDS src/base/*.c)
list(FILTER sources EXCLUDE REGEX "/(error|backoff|buf)\\.c$")
add_library(busker_base STATIC ${sources})
target_compile_options(busker_base PRIVATE -fvisibility=hidden -fPIC)
target_include_directories(busker_base PRIVATE include src)
target_link_libraries(busker_base PRIVATE PkgConfig::BUSKER_CORE unistring Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS src/store/sqlite/*.c)
busker_check_modules(BUSKER_SQLITE REQUIRED IMPORTED_TARGET ${sqlite_modules})
busker_extension(busker-sqlite SOURCES ${sources} LINK PkgConfig::BUSKER_SQLITE Threads::Threads)

# The programs need it. A project that wants only the libraries gets it if it has libpq.
if(BUSKER_PROGRAMS OR BUSKER_TESTS)
  busker_check_modules(BUSKER_POSTGRES REQUIRED IMPORTED_TARGET ${postgres_modules})
else()
  busker_check_modules(BUSKER_POSTGRES IMPORTED_TARGET ${postgres_modules})
endif()
if(BUSKER_POSTGRES_FOUND)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/store/postgres/schema.sql)
  file(READ src/store/postgres/schema.sql schema HEX)
  string(REGEX REPLACE "(..)" "0x\\1," schema ${schema})
  file(CONFIGURE OUTPUT generated/postgres_schema.inc CONTENT "${schema}\n")
  file(GLOB sources CONFIGURE_DEPENDS src/store/postgres/*.c)
  busker_extension(busker-postgres SOURCES ${sources}
                   LINK PkgConfig::BUSKER_POSTGRES Threads::Threads)
endif()

# The tests and examples need it. Any other build gets it if it has libcurl.
if(BUSKER_TESTS)
  busker_check_modules(BUSKER_EFFECTS REQUIRED IMPORTED_TARGET ${effects_modules})
else()
  busker_check_modules(BUSKER_EFFECTS IMPORTED_TARGET ${effects_modules})
endif()
if(BUSKER_EFFECTS_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS src/effects/*.c)
  busker_extension(busker-effects SOURCES ${sources} ${effects_wire}
                   LINK PkgConfig::BUSKER_EFFECTS unistring Threads::Threads)
endif()

# buskerd is made of it. A project that wants only the libraries gets it if it has all that it needs.
if(BUSKER_PROGRAMS OR BUSKER_TESTS)
  busker_check_modules(BUSKER_SERVICE REQUIRED IMPORTED_TARGET ${service_modules})
else()
  busker_check_modules(BUSKER_SERVICE IMPORTED_TARGET ${service_modules})
endif()
if(BUSKER_SERVICE_FOUND AND BUSKER_POSTGRES_FOUND)
  include(${CMAKE_CURRENT_LIST_DIR}/Service.cmake)
endif()
