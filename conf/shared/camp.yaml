# @package _global_

camp: # for study=camp
  cohorts: null # those to download; null for all
  tissues: [tumor, normal]
  url: null # a mirror of the atlas's repository; null for the repository itself
  cache: null # the directory of the downloads; null for $METBENCH_CACHE or your cache directory
