find_program(BUSKER_PROTOC protoc REQUIRED)
execute_process(COMMAND ${BUSKER_PROTOC} --version OUTPUT_VARIABLE protoc_version)
string(REGEX MATCH "[0-9.]+" protoc_version "${protoc_version}")
if(protoc_version VERSION_LESS 3.12)
  message(FATAL_ERROR "Busker needs protoc 3.12 or later, not ${protoc_version}")
endif()

# All generated code and nothing else, which is what the linter needs.
add_custom_target(busker_schemas)

# Generates code into the folder `out` for each .proto under `root`, and lists its files in
# `result`. The language is c or python.
function(busker_generate result language root out)
  set(suffixes_c .pb-c.c .pb-c.h)
  set(suffixes_python _pb2.py)
  file(GLOB_RECURSE schemas CONFIGURE_DEPENDS ${root}/*.proto)
  file(MAKE_DIRECTORY ${out})
  set(generated)
  foreach(schema IN LISTS schemas)
    file(RELATIVE_PATH name ${root} ${schema})
    string(REGEX REPLACE "\\.proto$" "" stem ${out}/${name})
    list(TRANSFORM suffixes_${language} PREPEND ${stem} OUTPUT_VARIABLE outputs)
    add_custom_command(OUTPUT ${outputs}
      COMMAND ${BUSKER_PROTOC} --${language}_out=${out} -I${root} ${name}
      DEPENDS ${schemas} VERBATIM)
    list(APPEND generated ${outputs})
  endforeach()
  file(RELATIVE_PATH target ${PROJECT_BINARY_DIR} ${out})
  string(MAKE_C_IDENTIFIER busker_${target} target)
  add_custom_target(${target} DEPENDS ${generated})
  add_dependencies(busker_schemas ${target})
  set(${result} ${generated} PARENT_SCOPE)
endfunction()
