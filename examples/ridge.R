# Ridge regression on per-cohort ranks, in base R, as a method for metbench.methods.Command.
# Usage: Rscript ridge.R [penalty] directory

arguments <- commandArgs(trailingOnly = TRUE)
directory <- arguments[length(arguments)]
penalty <- if (length(arguments) > 1) as.numeric(arguments[1]) else 1

# Read as text, with names unchanged, so that 007, NA and 5'-AMP stay what they are.
read_text <- function(name) {
  read.csv(file.path(directory, name), colClasses = "character", check.names = FALSE, na.strings = "")
}
read_numbers <- function(name) {
  table <- read_text(name)
  matrix(as.numeric(as.matrix(table[-1])), nrow(table), dimnames = list(table[[1]], names(table)[-1]))
}

cohort <- read_text("samples.csv")$cohort
target_samples <- read_text("target_samples.csv")$sample
target_metabolites <- read_text("target_metabolites.csv")$metabolite
set.seed(as.integer(readLines(file.path(directory, "seed.txt"))))

rank_within_cohorts <- function(values) {
  center_ranks <- function(v) rank(v, na.last = "keep") / (sum(!is.na(v)) + 1) - 0.5
  apply(values, 2, function(column) ave(column, cohort, FUN = center_ranks))
}
genes <- rank_within_cohorts(read_numbers("rna.csv"))
levels <- rank_within_cohorts(read_numbers("metabolites.csv"))
kernel <- 12 * tcrossprod(genes) / ncol(genes) # ranks have a variance of 1/12

prediction <- matrix(NA_real_, length(target_samples), length(target_metabolites),
                     dimnames = list(target_samples, target_metabolites))
for (metabolite in target_metabolites) {
  known <- !is.na(levels[, metabolite])
  if (sum(known) < 2) next
  weights <- solve(kernel[known, known] + diag(penalty, sum(known)), levels[known, metabolite])
  prediction[, metabolite] <- kernel[target_samples, known] %*% weights
}

write.csv(prediction, file.path(directory, "mean.csv"))
cat("Predicted", ncol(prediction), "metabolites in", nrow(prediction), "samples\n")
