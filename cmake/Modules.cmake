# As pkg_check_modules, but it asks pkg-config at every configure. CMake 3.25 moves a module's
# -isystem flags to its include directories only when it has just asked, and not when it reads its
# cache. So a second configure would change every compiler command, and all would be compiled again.
macro(busker_check_modules prefix)
  unset(${prefix}_FOUND CACHE)
  pkg_check_modules(${prefix} QUIET ${ARGN})
endmacro()

# libunistring has no file for pkg-config, so its header is asked for the version.
function(busker_check_unistring least)
  find_path(BUSKER_UNISTRING_INCLUDE unistring/version.h)
  if(NOT BUSKER_UNISTRING_INCLUDE)
    message(FATAL_ERROR "Busker needs libunistring ${least} or later, and cannot find its headers")
  endif()
  file(STRINGS ${BUSKER_UNISTRING_INCLUDE}/unistring/version.h line REGEX "define _LIBUNISTRING_VERSION ")
  string(REGEX MATCH "0x[0-9A-Fa-f]+" number "${line}")
  math(EXPR major "${number} >> 16")
  math(EXPR minor "${number} >> 8 & 255")
  math(EXPR patch "${number} & 255")
  if(${major}.${minor}.${patch} VERSION_LESS least)
    message(FATAL_ERROR "Busker needs libunistring ${least} or later, not ${major}.${minor}.${patch}")
  endif()
endfunction()
