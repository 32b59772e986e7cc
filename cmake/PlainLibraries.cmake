# The examples' packages that have no CMake file of their own.

# Sets NAME_FOUND, and then defines NAME::NAME. HEADER must have a line that matches NEEDS, by which
# a release that is too old is passed over.
function(attnops_find_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;NEEDS" LIBRARIES)
  find_path(${name}_INCLUDE_DIR ${arg_HEADER} VALIDATOR attnops_is_recent_header)
  set(files)
  foreach(library IN LISTS arg_LIBRARIES)
    if(${name}_INCLUDE_DIR)
      find_library(${name}_${library}_LIBRARY ${library} HINTS ${${name}_INCLUDE_DIR}/../lib)
    endif()
    list(APPEND files ${${name}_${library}_LIBRARY})
  endforeach()
  if(NOT ${name}_INCLUDE_DIR OR files MATCHES NOTFOUND OR CMAKE_DISABLE_FIND_PACKAGE_${name})
    set(${name}_FOUND FALSE PARENT_SCOPE)
    return()
  endif()
  set(${name}_FOUND TRUE PARENT_SCOPE)
  add_library(${name}::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${name}::${name} INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(${name}::${name} INTERFACE ${files})
endfunction()

function(attnops_is_recent_header result folder)
  if(arg_NEEDS)
    file(STRINGS ${folder}/${arg_HEADER} lines REGEX "${arg_NEEDS}")
    if(NOT lines)
      set(${result} FALSE PARENT_SCOPE)
    endif()
  endif()
endfunction()

attnops_find_library(SentencePiece HEADER sentencepiece_processor.h
  LIBRARIES sentencepiece sentencepiece_train)
# 6.9.9 or later, which knows the letters of Unicode 15.
attnops_find_library(Oniguruma HEADER oniguruma.h LIBRARIES onig
  NEEDS "ONIGURUMA_VERSION_INT +(60909|609[1-9][0-9]|6[1-9][0-9][0-9][0-9]|[7-9][0-9][0-9][0-9][0-9])")
# 2.8 or later, which knows Unicode 15.
attnops_find_library(utf8proc HEADER utf8proc.h LIBRARIES utf8proc
  NEEDS "UTF8PROC_VERSION_(MINOR +([89]|[1-9][0-9])|MAJOR +[3-9])")
# 5.1 or later.
attnops_find_library(FFmpeg HEADER libavutil/channel_layout.h NEEDS "struct AVChannelLayout"
  LIBRARIES avformat avcodec swresample avutil)
