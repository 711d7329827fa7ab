include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Busker)
set(pkgconfig_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Each component is one Debian package. What is installed after this file goes with the programs.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME libbusker-dev)

install(DIRECTORY include/busker TYPE INCLUDE)

# The .pc files find the prefix from where they lie, so `cmake --install --prefix` can move it.
file(RELATIVE_PATH pc_to_includedir
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})

get_property(names DIRECTORY PROPERTY busker_libraries)
foreach(name IN LISTS names)
  install(TARGETS lib${name} lib${name}_shared EXPORT Busker
          LIBRARY COMPONENT lib${name}${PROJECT_VERSION_MAJOR} NAMELINK_COMPONENT libbusker-dev
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${pkgconfig_folder})
endforeach()

install(EXPORT Busker NAMESPACE Busker:: FILE BuskerTargets.cmake DESTINATION ${package_folder})
configure_file(cmake/BuskerConfig.cmake.in BuskerConfig.cmake @ONLY)
write_basic_package_version_file(BuskerConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/BuskerConfig.cmake
              ${PROJECT_BINARY_DIR}/BuskerConfigVersion.cmake DESTINATION ${package_folder})

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME busker)
