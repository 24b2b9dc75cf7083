# A user's project. test/install/run sets WANTED, a version or nothing, and HELLO, the source.
cmake_minimum_required(VERSION 3.19)
project(hello C)

find_package(ucx ${WANTED} REQUIRED)
find_package(ucx REQUIRED) # again, as a dependency of the project might
message(STATUS "headers in ${UCX_INCLUDE_DIRS}")

add_executable(hello ${HELLO})
target_link_libraries(hello PRIVATE ucx::ucp ucx::ucs ucx::uct)

add_executable(hello_with_ucp_alone ${HELLO})
target_link_libraries(hello_with_ucp_alone PRIVATE ucx::ucp)
