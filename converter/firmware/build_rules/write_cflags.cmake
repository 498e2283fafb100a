# Copies the flags in STEM.json to a response file, as they are not yet known when CMake configures.
file(READ "${STEM}.json" manifest)
string(JSON list GET "${manifest}" cflags)
string(REGEX REPLACE "[][,\"]" " " flags "${list}")
file(WRITE "${STEM}.cflags" "${flags}\n")
