# @package _global_

repeats: 5 # each has its own mask and its own method seed
seed: 0
tune: {} # +tune.<method>.<setting>=[values] chooses a setting without seeing the truth
tuning: nested # the rule that chooses: nested, paper or optuna
tuning_trials: 20 # the settings that optuna tries in each fit; also written tuning.trials
refit: false # fit again what MLflow already holds
workers: null # concurrent fits; null for cores ÷ threads
threads: 1 # per fit
timeout: null # the seconds after which a fit fails
