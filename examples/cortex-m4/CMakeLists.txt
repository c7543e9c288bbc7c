# cmake -B build -DCMAKE_TOOLCHAIN_FILE=toolchain.cmake && cmake --build build && ctest --test-dir build

cmake_minimum_required(VERSION 3.20)
project(pendulum C)

# An installed xla-aot is found with no PATHS.
find_package(xla-aot CONFIG REQUIRED PATHS "${CMAKE_CURRENT_SOURCE_DIR}/../../rules")

# The triple comes from the toolchain.
xla_aot_add_library(controller MODULE controller.hlo BIND weights.npz)

add_executable(pendulum main.c board.c)
target_link_libraries(pendulum PRIVATE controller)
target_link_options(pendulum PRIVATE -nostartfiles --specs=nano.specs "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld"
                    LINKER:--gc-sections,-z,noexecstack)

enable_testing()
add_test(NAME pendulum COMMAND pendulum)
xla_aot_add_test(golden SUITES controller.test.toml)
