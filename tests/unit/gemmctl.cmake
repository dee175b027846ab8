gemmd_test(unit gemmctl SOURCES gemmctl_check_test.c gemmctl_text_test.c LIBRARIES check)
