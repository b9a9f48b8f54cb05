# rosidl looks for Python 13 times in one package, and each search starts Python six times.
# This module stands before CMake's own, and skips a search that could find nothing new.
set(_new_components ${Python3_FIND_COMPONENTS})
list(REMOVE_ITEM _new_components "" ${_searched_python_components})
if(_new_components OR NOT Python3_FOUND)
  list(APPEND _searched_python_components ${_new_components})
  include(${CMAKE_ROOT}/Modules/FindPython3.cmake)
endif()
