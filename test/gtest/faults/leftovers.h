// Every test of this program fails if it leaves a descriptor, or a mapping of shared memory.
#ifndef TEST_FAULTS_LEFTOVERS_H
#define TEST_FAULTS_LEFTOVERS_H

#include <map>
#include <string>

// What each descriptor of this process refers to.
std::map<int, std::string> open_descriptors();

size_t mappings_of(const std::string &name);

#endif
