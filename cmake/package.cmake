# The Debian package that cpack makes of all that install.cmake installs.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The gemmd authors")
set(CPACK_PACKAGE_DESCRIPTION
  "gemmd multiplies matrices for every process on a node, at any alignment, through\n\
one CUDA context. This package has the daemon, gemmctl, libgemmd and its header,\n\
and the library that offloads the BLAS calls of unmodified programs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/debian/)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
