gemmd_test(service gemmctl SOURCES gemmctl_check.c LIBRARIES harness formats NEEDS gemmctl)
