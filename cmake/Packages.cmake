# A Debian package for each install component, under the component's name. See tools/package.
set(CPACK_PACKAGE_CONTACT "Busker maintainers <busker@localhost.localdomain>"
    CACHE STRING "The maintainer that the packages name")
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RELEASE 1)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/lib)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY >=)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(debian ${CMAKE_CURRENT_LIST_DIR}/debian)
set(CPACK_PRE_BUILD_SCRIPTS ${debian}/Arrange.cmake)

# NEEDS names our own packages, DEPENDS those of Debian that dpkg-shlibdeps cannot find out, and
# CONTROL files of cmake/debian.
function(busker_package name section description)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "NEEDS;DEPENDS;CONTROL")
  string(TOUPPER ${name} key)
  list(JOIN arg_DEPENDS ", " depends)
  list(TRANSFORM arg_CONTROL PREPEND ${debian}/)
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_PACKAGE_SECTION ${section} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_DESCRIPTION ${description} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_PACKAGE_DEPENDS ${depends} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_PACKAGE_CONTROL_EXTRA ${arg_CONTROL} PARENT_SCOPE)
  set(CPACK_COMPONENT_${key}_DEPENDS ${arg_NEEDS} PARENT_SCOPE)
endfunction()

set(abi ${PROJECT_VERSION_MAJOR})
busker_package(libbusker${abi} libs "The core library, which links no database." CONTROL triggers)
busker_package(libbusker-sqlite${abi} libs "The embedded store, on SQLite."
               NEEDS libbusker${abi} CONTROL triggers)
busker_package(libbusker-postgres${abi} libs "The store for clusters, on PostgreSQL."
               NEEDS libbusker${abi} CONTROL triggers)
busker_package(libbusker-effects${abi} libs "HTTP and mail for projectors."
               NEEDS libbusker${abi} CONTROL triggers)
busker_package(libbusker-service${abi} libs "The main function of a program that hosts applications."
               NEEDS libbusker${abi} libbusker-sqlite${abi} libbusker-postgres${abi}
               CONTROL triggers)

get_property(runtimes DIRECTORY PROPERTY busker_libraries)
list(TRANSFORM runtimes REPLACE ".+" "lib\\0${abi}")
busker_package(libbusker-dev libdevel "Headers, static libraries, and pkg-config and CMake files."
               NEEDS ${runtimes}
               DEPENDS libzmq3-dev libprotobuf-c-dev libxxhash-dev libunistring-dev libsqlite3-dev
                       "pkgconf | pkg-config")
set(CPACK_DEBIAN_LIBBUSKER-DEV_PACKAGE_SUGGESTS
    "libpq-dev, libcurl4-openssl-dev, libczmq-dev, libjansson-dev, nettle-dev, libmicrohttpd-dev")

busker_package(busker net "The broker, its command line, and the gateway for ZeroMQ programs."
               CONTROL conffiles postinst prerm postrm)

include(CPack)
