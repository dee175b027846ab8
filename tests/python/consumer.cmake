# Built here too, so that the compiler's warnings and the linter see it.
gemmd_test_helper(consumer SOURCES consumer/consumer.c LIBRARIES gemmd_shared)
