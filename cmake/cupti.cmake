# Sets CUPTI_INCLUDE_DIRS to folders with NVIDIA's headers for CUDA 12 or later, if there are any:
# those of the CUDA toolkit, or of the packages that come with PyTorch.
include(CheckCSourceCompiles)

function(find_cupti_headers)
  set(candidates)
  foreach(toolkit "$ENV{CUDA_HOME}" "$ENV{CUDA_PATH}" /usr/local/cuda /opt/cuda /usr)
    list(APPEND candidates "${toolkit}/extras/CUPTI/include|${toolkit}/include")
  endforeach()
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    get_filename_component(site "${torch}" DIRECTORY)
    # NVIDIA's packages lack the compiler's crt/ folder, which Triton's has.
    set(triton "${site}/triton/backends/nvidia/include")
    list(APPEND candidates "${site}/nvidia/cu13/include|${triton}"
      "${site}/nvidia/cuda_cupti/include|${site}/nvidia/cuda_runtime/include|${triton}")
  endif()

  set(CMAKE_REQUIRED_QUIET ON)
  foreach(candidate ${candidates})
    string(REPLACE "|" ";" CMAKE_REQUIRED_INCLUDES "${candidate}")
    foreach(folder ${CMAKE_REQUIRED_INCLUDES})
      if(EXISTS "${folder}/cupti_activity.h")
        string(MD5 tried "${candidate}")
        check_c_source_compiles("#include <cupti_activity.h>
          int main(void) { return sizeof(CUpti_ActivityKernel9) == 0; }" cupti_${tried})
        if(cupti_${tried})
          set(CUPTI_INCLUDE_DIRS ${CMAKE_REQUIRED_INCLUDES} PARENT_SCOPE)
          return()
        endif()
      endif()
    endforeach()
  endforeach()
endfunction()

option(OPSCOPE_CUPTI "Build the CUPTI collector where NVIDIA's headers are found" ON)
if(OPSCOPE_CUPTI AND NOT CUPTI_INCLUDE_DIRS)
  find_cupti_headers()
endif()
if(OPSCOPE_CUPTI AND CUPTI_INCLUDE_DIRS)
  list(TRANSFORM CUPTI_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE cupti_flags)
  set_source_files_properties(src/device/cupti.c src/device/cupti_records.c
    PROPERTIES COMPILE_DEFINITIONS HAVE_CUPTI COMPILE_OPTIONS "${cupti_flags}")
else()
  message(STATUS "Building without CUPTI")
endif()
