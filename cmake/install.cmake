# `cmake --install` gives the executable, and the C++ client as find_package(stepwatch).
include(CMakePackageConfigHelpers)

install(TARGETS stepwatch RUNTIME DESTINATION bin)
install(TARGETS stepwatch_client EXPORT stepwatch LIBRARY DESTINATION lib)
install(DIRECTORY include/stepwatch DESTINATION include)
install(EXPORT stepwatch NAMESPACE stepwatch:: FILE stepwatch-config.cmake DESTINATION lib/cmake/stepwatch)
write_basic_package_version_file(stepwatch-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/stepwatch-config-version.cmake DESTINATION lib/cmake/stepwatch)
