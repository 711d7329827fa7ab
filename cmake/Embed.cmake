# cmake -D FOLDER=DIR -D HEADER=FILE -D OUTPUT=FILE -P Embed.cmake
# Writes the files under FOLDER as C: the list `embedded_files` that HEADER declares.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*)
set(rows "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} bytes HEX)
  file(SIZE ${FOLDER}/${name} size)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND rows "    {\"/${name}\", (const unsigned char[]){${bytes}0}, ${size}},\n")
endforeach()
file(WRITE ${OUTPUT}
     "#include \"${HEADER}\"\n\nconst embedded_file embedded_files[] = {\n${rows}    {0},\n};\n")
