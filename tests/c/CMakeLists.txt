find_library(CMOCKA cmocka REQUIRED)
add_library(support OBJECT support.c)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE core support ${CMOCKA})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

# The simulated vendor libraries, in a folder that serves as ASCEND_HOME_PATH.
function(simulate target source)
  add_library(${target} SHARED ${PROJECT_SOURCE_DIR}/tests/simulated/${source})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY cann/lib64)
  target_link_libraries(${target} PRIVATE Threads::Threads ${ARGN})
endfunction()
simulate(simdevice device.c)
simulate(mspti mspti.c simdevice)
simulate(ascendcl acl.c simdevice)
target_link_libraries(test_device PRIVATE simdevice)
add_dependencies(test_device mspti ascendcl)
set_tests_properties(test_device PROPERTIES
  ENVIRONMENT ASCEND_HOME_PATH=${CMAKE_CURRENT_BINARY_DIR}/cann)

add_executable(ranges ${PROJECT_SOURCE_DIR}/examples/ranges.c)
target_link_libraries(ranges PRIVATE opscope)
add_test(NAME example COMMAND ranges example-capture example.json.gz)
