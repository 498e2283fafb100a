# Copies the flags and libraries in STEM.json to response files, as they are not yet known when CMake configures.
file(READ "${STEM}.json" manifest)
string(JSON list GET "${manifest}" cflags)
string(REGEX REPLACE "[][,\"]" " " flags "${list}")
file(WRITE "${STEM}.cflags" "${flags}\n")
string(JSON list GET "${manifest}" libraries)
string(REGEX REPLACE "\"([^\"]+)\"" "-l\\1" list "${list}")
string(REGEX REPLACE "[][,]" " " flags "${list}")
file(WRITE "${STEM}.libs" "${flags} -lm\n")
