
# What mlstore knows of the library, under the name that it was asked for and in lower case.
set(mlstore_package "${CMAKE_FIND_PACKAGE_NAME}")
set(${mlstore_package}_INCLUDE_DIRS "")
foreach(mlstore_item IN LISTS mlstore_includes)
  if(IS_DIRECTORY "${mlstore_item}")
    list(APPEND ${mlstore_package}_INCLUDE_DIRS "${mlstore_item}")
  endif()
endforeach()
set(${mlstore_package}_LIBRARIES "")
foreach(mlstore_item IN LISTS mlstore_names)
  # By its whole path, for which CMake adds a run path. A flag, or a system library, stays as it is.
  set(mlstore_library "${mlstore_item}")
  foreach(mlstore_ending a dylib so)
    if(EXISTS "${mlstore_folder}/lib${mlstore_item}.${mlstore_ending}")
      set(mlstore_library "${mlstore_folder}/lib${mlstore_item}.${mlstore_ending}")
    endif()
  endforeach()
  list(APPEND ${mlstore_package}_LIBRARIES "${mlstore_library}")
endforeach()
foreach(mlstore_item "${mlstore_package}" "${mlstore_name}")
  if(NOT TARGET ${mlstore_item}::${mlstore_item})
    add_library(${mlstore_item}::${mlstore_item} INTERFACE IMPORTED)
    set_target_properties(${mlstore_item}::${mlstore_item} PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${${mlstore_package}_INCLUDE_DIRS}"
      INTERFACE_COMPILE_OPTIONS "${mlstore_options}"
      INTERFACE_LINK_LIBRARIES "${${mlstore_package}_LIBRARIES}")
  endif()
endforeach()
