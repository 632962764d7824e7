cmake_minimum_required(VERSION 3.10)
project(pingpong_examples C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(PINGPONG REQUIRED IMPORTED_TARGET pingpong)

foreach(example checked legacy_rc measured one_sided window)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE PkgConfig::PINGPONG)
endforeach()
