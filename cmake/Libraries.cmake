# Each library is compiled once and linked into one object file, inlining across its sources. The
# static and the shared form are made from that file, with all but the BSK_API names made local.

# Defines lib<name> (static), lib<name>_shared, and lib<name>_private, which is the same code with
# its private names left visible to unit tests. LINK names what all three need.
function(busker_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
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

  add_custom_command(OUTPUT ${whole} ${sealed}
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib ${code_flags} ${link_flags} -o ${whole}
            $<TARGET_OBJECTS:${lib}_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${whole} ${sealed}
    DEPENDS ${lib}_objects $<TARGET_OBJECTS:${lib}_objects>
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

add_custom_target(busker_libraries)
set(private_includes ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/generated)
set(core_modules libzmq libprotobuf-c libxxhash)
set(sqlite_modules sqlite3 libxxhash)

pkg_check_modules(BUSKER_CORE REQUIRED IMPORTED_TARGET ${core_modules})
busker_generate(wire c ${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/generated)
file(GLOB sources CONFIGURE_DEPENDS src/base/*.c src/actor/*.c src/net/*.c src/store/*.c
     src/cluster/*.c src/bus/*.c src/bus/stream/*.c src/projection/*.c src/entity/*.c
     src/entity/space/*.c)
busker_library(busker SOURCES ${sources} ${wire}
               LINK PkgConfig::BUSKER_CORE unistring Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS src/store/sqlite/*.c)
pkg_check_modules(BUSKER_SQLITE REQUIRED IMPORTED_TARGET ${sqlite_modules})
busker_library(busker-sqlite SOURCES ${sources} LINK PkgConfig::BUSKER_SQLITE)
add_dependencies(libbusker-sqlite_objects libbusker_objects)
set_target_properties(libbusker-sqlite_shared PROPERTIES INSTALL_RPATH $ORIGIN)
target_link_libraries(libbusker-sqlite PUBLIC libbusker)
target_link_libraries(libbusker-sqlite_shared PUBLIC libbusker_shared)
target_link_libraries(libbusker-sqlite_private PUBLIC libbusker_private)
