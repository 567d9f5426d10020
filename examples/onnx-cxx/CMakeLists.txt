cmake_minimum_required(VERSION 3.20)
project(onnx-cxx CXX)

find_package(onnxruntime 1.24 REQUIRED)

# The names of the model's classes, as a list of C++ strings.
file(READ "${MODEL_DIR}/config.min.json" config)
string(JSON labels GET "${config}" target_labels_space)
string(REGEX REPLACE "[][]" "" labels "${labels}")
file(WRITE "${PROJECT_BINARY_DIR}/labels.inc" "${labels}")

add_executable(onnx-cxx main.cc)
target_compile_features(onnx-cxx PRIVATE cxx_std_17)
target_compile_definitions(onnx-cxx PRIVATE MODEL="${CMAKE_INSTALL_PREFIX}/share/onnx-cxx/model.onnx")
target_include_directories(onnx-cxx PRIVATE "${PROJECT_BINARY_DIR}")
target_link_libraries(onnx-cxx PRIVATE onnxruntime::onnxruntime)

install(TARGETS onnx-cxx)
install(FILES "${MODEL_DIR}/model.onnx" DESTINATION share/onnx-cxx)
