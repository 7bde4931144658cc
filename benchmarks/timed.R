# Rscript timed.R PACKAGE DATA.csv FACTORS FIT NUMBERS
# FIT is a call on `data`, and NUMBERS a call on its result, `fit`. Prints FIT's median seconds, and then the numbers.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
data <- read.csv(arguments[2])
for (name in strsplit(arguments[3], ",")[[1]]) data[[name]] <- factor(data[[name]])

call <- str2lang(arguments[4])
fit <- eval(call)
times <- c()
while (length(times) < 3 || sum(times) < 1.5) {
  start <- Sys.time()
  eval(call)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.15g", c(median(times), eval(str2lang(arguments[5])))), "\n")
