# As pkg_check_modules, but it asks pkg-config at every configure. CMake 3.25 moves a module's
# -isystem flags to its include directories only when it has just asked, and not when it reads its
# cache. So a second configure would change every compiler command, and all would be compiled again.
macro(busker_check_modules prefix)
  unset(${prefix}_FOUND CACHE)
  pkg_check_modules(${prefix} QUIET ${ARGN})
endmacro()
