# The target that ONNX Runtime's own installation defines, for the library of its wheel.
if(NOT TARGET onnxruntime::onnxruntime)
  get_filename_component(_onnxruntime "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(onnxruntime::onnxruntime SHARED IMPORTED)
  set_target_properties(onnxruntime::onnxruntime PROPERTIES
    IMPORTED_LOCATION "${_onnxruntime}/lib/libonnxruntime${CMAKE_SHARED_LIBRARY_SUFFIX}"
    INTERFACE_INCLUDE_DIRECTORIES "${_onnxruntime}/include/onnxruntime")
  unset(_onnxruntime)
endif()
