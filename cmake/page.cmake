# Compiles the report's style sheet and scripts into the library. Sets `page_source`.
# The files of each kind are joined in the order of their names.

function(embed name pattern)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/write/report/page/${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(bytes "")
  foreach(file ${files})
    file(READ ${file} hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," hex "${hex}")
    string(APPEND bytes "${hex}\n")
  endforeach()
  set(${name} "const unsigned char ${name}[] = {\n${bytes}0};" PARENT_SCOPE)
endfunction()

embed(page_style *.css)
embed(page_script *.js)
set(page_source ${PROJECT_BINARY_DIR}/page_files.c)
file(CONFIGURE OUTPUT ${page_source} CONTENT "@page_style@\n@page_script@\n" @ONLY)
