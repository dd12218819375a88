add_test(NAME layers
  COMMAND ${CMAKE_COMMAND} -D tree=${csi_shim_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)

# The check must be able to fail.
add_test(NAME layers.FindsEachKindOfFault
  COMMAND ${CMAKE_COMMAND} -D tree=${CMAKE_CURRENT_BINARY_DIR}/faulty
          -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
set_tests_properties(layers.FindsEachKindOfFault PROPERTIES PASS_REGULAR_EXPRESSION
  "low/a.cc spells.*low/a.cc includes high/b.h.*stray is not listed.*api.h includes <fmt/core.h>")
set_tests_properties(layers layers.FindsEachKindOfFault PROPERTIES LABELS layers)

set(faulty ${CMAKE_CURRENT_BINARY_DIR}/faulty)
file(WRITE ${faulty}/src/CMakeLists.txt "set(library_folders low)\nset(command_folders high)\n")
file(WRITE ${faulty}/src/low/a.cc "#include \"high/b.h\"\n\"volume-subpaths\"\n")
file(WRITE ${faulty}/src/stray/c.cc "")
file(WRITE ${faulty}/include/csi_shim/api.h "#include <fmt/core.h>\n")
