# tosa_convert(<name> MODEL <file> [OBJECT] [SELF_TEST] [RUNTIME] [OPTIONS <option>...] [DEPENDS <file>...])
#
# Adds the static library <name>, with <name>.h on its include path. The model is converted at build time, and again
# whenever it, a file that it reads or an option changes. Before CMake 3.21, name those files after DEPENDS.

if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "tosa_convert needs CMake 3.19 or later.")
endif()
find_program(TOSA_CONVERT tosa-convert NO_CMAKE_FIND_ROOT_PATH REQUIRED)

if(POLICY CMP0116)
  cmake_policy(SET CMP0116 NEW) # CMake fits the depfile's paths to the generator
endif()

function(tosa_convert name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OBJECT;SELF_TEST;RUNTIME" "MODEL" "OPTIONS;DEPENDS")
  if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS OR NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    message(FATAL_ERROR "Usage: tosa_convert(<C identifier> MODEL <file> [OBJECT] [SELF_TEST] [RUNTIME] [OPTIONS ...] [DEPENDS ...])")
  endif()

  get_filename_component(model "${arg_MODEL}" ABSOLUTE)
  set(model_files "${model}")
  if(IS_DIRECTORY "${model}")
    file(GLOB_RECURSE model_files CONFIGURE_DEPENDS "${model}/*")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
  set(stem "${folder}/${name}")
  if(arg_OBJECT)
    set(sources "${stem}.o")
    list(APPEND arg_OPTIONS --emit obj)
  else()
    set(sources "${stem}.c")
    list(APPEND arg_OPTIONS --emit c)
  endif()
  if(arg_SELF_TEST OR "--self-test" IN_LIST arg_OPTIONS)
    list(APPEND sources "${stem}_self_test.c")
    list(APPEND arg_OPTIONS --self-test)
  endif()
  if(arg_RUNTIME)
    list(APPEND sources "${stem}_runtime.c")
  endif()

  set(depfile "")
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.21)
    set(depfile DEPFILE "${stem}.d")
  endif()

  add_custom_command(
    OUTPUT ${sources} "${stem}.h" "${stem}.json" "${stem}.cflags" "${stem}.libs"
    COMMAND "${TOSA_CONVERT}" "${model}" -o "${folder}" --name "${name}" --one-file --depfile "${stem}.d" ${arg_OPTIONS}
    COMMAND "${CMAKE_COMMAND}" "-DSTEM=${stem}" -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/write_cflags.cmake"
    DEPENDS ${model_files} ${arg_DEPENDS} "${TOSA_CONVERT}"
    ${depfile}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Converting ${arg_MODEL}"
    VERBATIM)

  add_library(${name} STATIC ${sources} "${stem}.h")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} PUBLIC "${folder}")
  if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
    target_link_libraries(${name} PUBLIC m)
    if(arg_RUNTIME)
      find_package(Threads REQUIRED)
      target_link_libraries(${name} PUBLIC Threads::Threads "-Wl,@\"${stem}.libs\"")
    endif()
    # In a cross build, the toolchain file has chosen the processor and the ABI.
    if(NOT CMAKE_CROSSCOMPILING)
      target_compile_options(${name} PRIVATE "@${stem}.cflags")
    endif()
  endif()
endfunction()
