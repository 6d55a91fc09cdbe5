find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN stepwatch ${sources})
target_link_libraries(_native PRIVATE sw_client)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
set_source_files_properties(native/module.cpp PROPERTIES COMPILE_DEFINITIONS SW_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION stepwatch)
  install(TARGETS stepwatch RUNTIME DESTINATION stepwatch/bin)
  cmake_path(GET Python_EXECUTABLE PARENT_PATH python_bin)
  find_program(patchelf patchelf HINTS ${python_bin} REQUIRED NO_CACHE)
  install(CODE "set(patchelf \"${patchelf}\")\nset(extension \"$<TARGET_FILE_NAME:_native>\")")
  install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake)
endif()
