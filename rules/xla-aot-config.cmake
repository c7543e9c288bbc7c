# Compiles models with xla-aot, for CMake 3.20 or later: `find_package(xla-aot CONFIG REQUIRED)`.
#
#   xla_aot_add_library(NAME MODULE file... [TARGET cpu|cuda] [BIND file...] [FLAGS flag...] [DEPENDS file...])
#       A static library, with the header NAME.h. One for CUDA needs no toolkit to link.
#   xla_aot_add_artifact(NAME MODULE file... [TARGET cpu|cuda] [BIND file...] [FLAGS flag...] [DEPENDS file...])
#       The folder NAME.aot in the current binary folder, to load at run time.
#   xla_aot_add_test(NAME SUITES path... [FLAGS flag...])
#       A test that runs `xla-aot test`.
#
# When cross-compiling, the triple is the toolchain's, unless FLAGS name one. A test then runs its results cases under
# CMAKE_CROSSCOMPILING_EMULATOR, if there is one and the target has an operating system.
#
# Several modules are the entries of one model.
# MODULE, BIND and SUITES are relative to the current source folder. A file among FLAGS needs its absolute path, and
# belongs in DEPENDS too if the build makes it.
#
# Use the Ninja or the Makefile generator. find_package finds an installation whose bin is on PATH; otherwise set
# xla-aot_DIR to this file's folder. XLA_AOT_EXECUTABLE chooses the compiler.

# As a script, at each build: rewrites the stamp if the compiler is another. Its date alone would miss an older file.
if(DEFINED XLA_AOT_STAMP)
  file(SIZE "${XLA_AOT_EXECUTABLE}" size)
  file(TIMESTAMP "${XLA_AOT_EXECUTABLE}" time UTC)
  file(CONFIGURE OUTPUT "${XLA_AOT_STAMP}" CONTENT "${size} ${time}\n")
  return()
endif()

cmake_policy(VERSION 3.20...3.25)

find_program(XLA_AOT_EXECUTABLE xla-aot HINTS "${CMAKE_CURRENT_LIST_DIR}/../../bin" REQUIRED)

if(NOT TARGET xla_aot_compiler)
  add_custom_target(xla_aot_compiler
    COMMAND "${CMAKE_COMMAND}" "-DXLA_AOT_EXECUTABLE=${XLA_AOT_EXECUTABLE}"
            "-DXLA_AOT_STAMP=${CMAKE_BINARY_DIR}/xla-aot.stamp" -P "${CMAKE_CURRENT_LIST_FILE}"
    BYPRODUCTS "${CMAKE_BINARY_DIR}/xla-aot.stamp"
    COMMENT "Checking for another xla-aot"
    VERBATIM)
endif()

# Sets `triple` and `compiler` in its caller. The first is empty unless this is a cross-compilation.
function(_xla_aot_toolchain)
  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()
  set(triple "${CMAKE_${language}_COMPILER_TARGET}")
  if(NOT CMAKE_CROSSCOMPILING)
    set(triple "")
  elseif(NOT triple AND MSVC)
    set(triple "${CMAKE_SYSTEM_PROCESSOR}-windows-msvc")
  elseif(NOT triple AND CMAKE_${language}_COMPILER_LOADED)
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_${language}_FLAGS}")
    execute_process(COMMAND "${CMAKE_${language}_COMPILER}" ${flags} -dumpmachine OUTPUT_VARIABLE triple
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  endif()
  # One compiler serves all of Arm's microcontrollers. Its linker refuses the object if the program has no hard floats.
  string(REGEX REPLACE "^(arm|armv7em|thumbv7em)-(unknown-)?none-eabi(hf)?$" thumbv7em-none-eabihf triple "${triple}")
  string(TOLOWER "${triple}" triple)
  set(triple "${triple}" PARENT_SCOPE)
  set(compiler "${CMAKE_${language}_COMPILER}" PARENT_SCOPE)
endfunction()

# Sets `folder` and `target` in its caller. `files` are the object and the header, if other rules use them.
function(_xla_aot_compile name files)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "TARGET" "MODULE;BIND;FLAGS;DEPENDS")
  if(NOT arg_MODULE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${name} takes MODULE, and then any of TARGET, BIND, FLAGS and DEPENDS")
  endif()
  if(NOT arg_TARGET)
    set(arg_TARGET cpu)
  elseif(files)
    list(APPEND arg_FLAGS --emit=obj)
  endif()
  _xla_aot_toolchain()
  if(triple AND (files OR arg_TARGET STREQUAL "cpu") AND NOT ";${arg_FLAGS};" MATCHES ";--(target_)?triple[;=]")
    list(APPEND arg_FLAGS "--triple=${triple}")
  endif()
  set(modules)
  foreach(module IN LISTS arg_MODULE)
    cmake_path(ABSOLUTE_PATH module NORMALIZE)
    list(APPEND modules "${module}")
  endforeach()
  foreach(weights IN LISTS arg_BIND)
    cmake_path(ABSOLUTE_PATH weights NORMALIZE)
    list(APPEND arg_FLAGS "--bind=${weights}")
    list(APPEND arg_DEPENDS "${weights}")
  endforeach()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.aot")
  list(TRANSFORM files PREPEND "${folder}/")
  add_custom_command(
    OUTPUT "${folder}/manifest.json" ${files}
    COMMAND "${CMAKE_COMMAND}" -E env --unset=XLA_FLAGS --unset=XLA_RNG_BIT_GENERATOR
            "${XLA_AOT_EXECUTABLE}" compile ${modules} --name "${name}" --target "${arg_TARGET}" ${arg_FLAGS}
            -o "${folder}" --depfile "${folder}.d" --depfile-target "${folder}/manifest.json"
    DEPENDS ${modules} ${arg_DEPENDS} xla_aot_compiler "${CMAKE_BINARY_DIR}/xla-aot.stamp"
    DEPFILE "${folder}.d"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  set(folder "${folder}" PARENT_SCOPE)
  set(target "${arg_TARGET}" PARENT_SCOPE)
endfunction()

function(xla_aot_add_library name)
  _xla_aot_compile("${name}" "${name}.o;${name}.h" ${ARGN})
  add_library("${name}" STATIC "${folder}/${name}.o" "${folder}/${name}.h")
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  list(FILTER languages INCLUDE REGEX "^(C|CXX)$")
  list(GET languages 0 language)
  set_target_properties("${name}" PROPERTIES LINKER_LANGUAGE "${language}")
  target_include_directories("${name}" INTERFACE "$<BUILD_INTERFACE:${folder}>")
  if(NOT target STREQUAL "cpu")
    target_link_libraries("${name}" INTERFACE dl pthread)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_libraries("${name}" INTERFACE m pthread)
  elseif(NOT WIN32)
    target_link_libraries("${name}" INTERFACE m)
  endif()
endfunction()

function(xla_aot_add_artifact name)
  _xla_aot_compile("${name}" "" ${ARGN})
  add_custom_target("${name}" ALL DEPENDS "${folder}/manifest.json")
endfunction()

function(xla_aot_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SUITES;FLAGS")
  _xla_aot_toolchain()
  if(triple AND CMAKE_CROSSCOMPILING_EMULATOR AND NOT CMAKE_SYSTEM_NAME MATCHES "^Generic"
     AND NOT ";${arg_FLAGS};" MATCHES ";--runner[;=]")
    list(TRANSFORM CMAKE_CROSSCOMPILING_EMULATOR REPLACE "'" "'\\\\''" OUTPUT_VARIABLE words)
    list(JOIN words "' '" runner)
    list(APPEND arg_FLAGS "--runner='${runner}'" "--triple=${triple}" "--cc=${compiler}")
  endif()
  add_test(NAME "${name}" COMMAND "${XLA_AOT_EXECUTABLE}" test ${arg_SUITES} ${arg_FLAGS}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
endfunction()
