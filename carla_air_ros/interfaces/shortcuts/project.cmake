# Makes the build of one message package quicker. CMake reads this file at the package's project() command.
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

# The Python code waits for the package's main target, so that target must not wait for the C++ libraries.
function(add_dependencies target)
  if(target STREQUAL PROJECT_NAME)
    list(FILTER ARGN EXCLUDE REGEX "_cpp$")
  endif()
  if(ARGN)
    _add_dependencies(${target} ${ARGN})  # CMake's own command
  endif()
endfunction()

function(tune_libraries)
  add_custom_target(for_python)  # all that rclpy loads
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "^(SHARED|MODULE)_LIBRARY$")
      continue()
    endif()
    # Only these libraries go through the values of a message. The others hold tables and constructors.
    if(NOT target MATCHES "__rosidl_(typesupport_fastrtps_c|typesupport_fastrtps_cpp|generator_py)$"
       OR type STREQUAL "MODULE_LIBRARY")
      target_compile_options(${target} PRIVATE -O0)
    endif()
    if(NOT target MATCHES "_cpp$")
      add_dependencies(for_python ${target})
      set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
      get_target_property(sources ${target} SOURCES)
      list(FILTER sources INCLUDE REGEX "__description\\.c$")  # their static names clash
      if(sources)
        set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
      endif()
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL tune_libraries)
