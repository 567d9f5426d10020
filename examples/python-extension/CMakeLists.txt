cmake_minimum_required(VERSION 3.18)
project(similarity LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native src/native.cpp)
install(TARGETS _native LIBRARY DESTINATION similarity)
