# What `cmake --install` and pip put in place.

if(SKBUILD)
  # The library has no search path: `import torch` has loaded all that it needs.
  install(TARGETS attnops LIBRARY DESTINATION attnops NAMELINK_SKIP)
  # A wheel cannot hold a link, so the file itself takes the plain name.
  set(folder "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/attnops")
  install(CODE "file(RENAME \"${folder}/$<TARGET_FILE_NAME:attnops>\"
    \"${folder}/$<TARGET_LINKER_FILE_NAME:attnops>\")")
  file(WRITE ${PROJECT_BINARY_DIR}/torch_version.txt ${torch_version})
  install(FILES ${PROJECT_BINARY_DIR}/torch_version.txt DESTINATION attnops)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/attnops)

# Set by name: INSTALL_RPATH_USE_LINK_PATH leaves out a LibTorch that lies in the source tree.
set_property(TARGET attnops APPEND PROPERTY INSTALL_RPATH
  ${torch_library_dir} ${CUDAToolkit_LIBRARY_DIR})
install(TARGETS attnops EXPORT attnopsTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(NOT ATTNOPS_TORCHSCRIPT)
  set(unbuilt_headers PATTERN torchscript.h EXCLUDE)
endif()
if(attnops_has_models)
  set_property(TARGET attnops_models APPEND PROPERTY INSTALL_RPATH ${attnops_own_folder} ${torch_library_dir})
  foreach(library SentencePiece_sentencepiece Oniguruma_onig utf8proc_utf8proc)
    cmake_path(GET ${library}_LIBRARY PARENT_PATH folder)
    if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
      set_property(TARGET attnops_models APPEND PROPERTY INSTALL_RPATH ${folder})
    endif()
  endforeach()
  install(TARGETS attnops_models EXPORT attnopsTargets)
else()
  list(APPEND unbuilt_headers PATTERN models EXCLUDE)
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/attnops TYPE INCLUDE ${unbuilt_headers})
install(EXPORT attnopsTargets NAMESPACE attnops:: DESTINATION ${config_dir})

configure_file(${CMAKE_CURRENT_LIST_DIR}/attnopsConfig.cmake.in attnopsConfig.cmake @ONLY)
# A minor release may ask for a step that CHANGELOG.md gives. A patch release never does.
write_basic_package_version_file(attnopsConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/attnopsConfig.cmake
  ${PROJECT_BINARY_DIR}/attnopsConfigVersion.cmake ${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake
  DESTINATION ${config_dir})
